BEGIN TRANSACTION;
CREATE TABLE accounts (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	role VARCHAR NOT NULL, 
	password_hash VARCHAR NOT NULL, 
	is_active BOOLEAN NOT NULL, 
	CONSTRAINT pk_accounts PRIMARY KEY (id), 
	CONSTRAINT uq_accounts_name UNIQUE (name)
);
INSERT INTO "accounts" VALUES(1,'lead','lead','$argon2id$v=19$m=65536,t=3,p=4$xmohCZKeBaARfyyGt/b8sA$WmTnelTEzpfRItwPlL6ORAT55yrEUtep6jTBtYq7gko',1);
INSERT INTO "accounts" VALUES(2,'annotator','annotator','$argon2id$v=19$m=65536,t=3,p=4$xmohCZKeBaARfyyGt/b8sA$WmTnelTEzpfRItwPlL6ORAT55yrEUtep6jTBtYq7gko',1);
INSERT INTO "accounts" VALUES(3,'former','annotator','$argon2id$v=19$m=65536,t=3,p=4$xmohCZKeBaARfyyGt/b8sA$WmTnelTEzpfRItwPlL6ORAT55yrEUtep6jTBtYq7gko',0);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0005');
CREATE TABLE audited_images (
	audit INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	label TEXT NOT NULL, 
	"right" INTEGER, 
	shown INTEGER, 
	objects INTEGER, 
	CONSTRAINT pk_audited_images PRIMARY KEY (audit, image_id), 
	CONSTRAINT fk_audited_images_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "audited_images" VALUES(1,4,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',1,1,2);
INSERT INTO "audited_images" VALUES(1,2,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',1,1,2);
INSERT INTO "audited_images" VALUES(1,3,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',1,1,2);
INSERT INTO "audited_images" VALUES(1,1,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',NULL,NULL,NULL);
INSERT INTO "audited_images" VALUES(1,5,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',1,1,2);
INSERT INTO "audited_images" VALUES(1,6,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}',1,1,2);
CREATE TABLE classes (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, is_retired BOOLEAN DEFAULT '0' NOT NULL, merged_into INTEGER, is_stuff BOOLEAN DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_classes PRIMARY KEY (id), 
	CONSTRAINT uq_classes_name UNIQUE (name)
);
INSERT INTO "classes" VALUES(1,'cat',0,NULL,0);
INSERT INTO "classes" VALUES(2,'dog',0,NULL,0);
INSERT INTO "classes" VALUES(3,'sky',0,NULL,1);
INSERT INTO "classes" VALUES(4,'kitten',1,1,0);
INSERT INTO "classes" VALUES(5,'bird',1,NULL,0);
CREATE TABLE credentials (
	id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	digest VARCHAR NOT NULL, 
	name VARCHAR, 
	expires DOUBLE, 
	CONSTRAINT pk_credentials PRIMARY KEY (id), 
	CONSTRAINT fk_credentials_account_id FOREIGN KEY(account_id) REFERENCES accounts (id), 
	CONSTRAINT uq_credentials_digest UNIQUE (digest)
);
INSERT INTO "credentials" VALUES(1,1,'191e36e15706f0e4294f5d70a9499c41aa5e53e67b4c0874b0e8daca573840d3','test',NULL);
INSERT INTO "credentials" VALUES(2,2,'acc1b006d0952629d14d0a9cc49df31d04ef1167e2ad548a259f908a10d90310','test',NULL);
INSERT INTO "credentials" VALUES(3,1,'b301549a7c655036a757b0ef10d977b45041a20e4d0ec93f11707158ab4bd085','script',NULL);
CREATE TABLE curve_points (
	id INTEGER NOT NULL, 
	label_revision INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	seed INTEGER NOT NULL, 
	validation_images INTEGER NOT NULL, 
	recipe VARCHAR NOT NULL, 
	model_file VARCHAR NOT NULL, 
	validation_set VARCHAR, 
	ap DOUBLE, 
	ap50 DOUBLE, 
	class_ap JSON NOT NULL, ap_low DOUBLE, ap_high DOUBLE, active_seconds DOUBLE DEFAULT '0' NOT NULL, boxes DOUBLE DEFAULT '0' NOT NULL, first_clicks DOUBLE DEFAULT '0' NOT NULL, further_clicks DOUBLE DEFAULT '0' NOT NULL, tag_answers DOUBLE DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_curve_points PRIMARY KEY (id)
);
INSERT INTO "curve_points" VALUES(1,2,20,7,8,'default','model-1.pt','00000000',21.5,40.0,'{"1": 20.0}',18.0,25.0,18.0,0.0,0.0,0.0,0.0);
INSERT INTO "curve_points" VALUES(2,31,40,1099511627776,1,'co-detr+gaussian','model-2.pt','2dbe74fe',37.0,62.0,'{"1": 35.0, "2": 39.0}',33.0,41.5,91.5,1.0,2.0,3.0,4.0);
CREATE TABLE drafts (
	image_id INTEGER NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	evidence TEXT NOT NULL, token VARCHAR DEFAULT '' NOT NULL, version INTEGER DEFAULT '0' NOT NULL, author VARCHAR, 
	CONSTRAINT pk_drafts PRIMARY KEY (image_id), 
	CONSTRAINT fk_drafts_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "drafts" VALUES(10,3.5,'{"marks":[{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','pending-token',1,'lead');
INSERT INTO "drafts" VALUES(11,12.5,'{"marks":[{"at":[10.0,10.0,40.0,41.0],"class_id":1,"mask":{"rings":[[10.0,10.0,40.0,10.0,25.0,40.0],[30.0,30.0,40.0,30.0,40.0,40.5]],"clicks":[[20.0,15.0,true],[12.0,38.0,false]]}},{"at":[50.0,20.0,52.0,50.0],"class_id":2,"origin":"extreme","mask":{"runs":[4020,30,50,30,3870]}},{"at":[5.0,50.0,25.0,70.0],"class_id":1,"origin":"accepted"},{"at":[30.0,50.0,45.0,70.25],"class_id":2,"origin":"corrected"},{"at":[55.0,65.0]}],"tags":[{"class_id":1,"count":4},{"class_id":3}],"crowds":[{"class_id":2,"corners":[60.0,5.0,90.0,30.0],"mask":{"rings":[[60.0,5.0,90.0,5.0,75.0,30.0]]}}],"rejections":[{"class_id":1,"corners":[1.0,2.0,9.0,8.0]}]}','draft-token',1,'annotator');
CREATE TABLE gold_answers (
	author VARCHAR NOT NULL, 
	image_id INTEGER NOT NULL, 
	evidence TEXT NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	after_revision INTEGER NOT NULL, 
	is_closed BOOLEAN NOT NULL, 
	agreement DOUBLE, 
	CONSTRAINT pk_gold_answers PRIMARY KEY (author, image_id), 
	CONSTRAINT fk_gold_answers_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "gold_answers" VALUES('annotator',15,'{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1}]}',7.0,31,1,0.66666666666666663);
INSERT INTO "gold_answers" VALUES('annotator',14,'{"marks":[{"at":[20.0,20.0],"class_id":1}]}',2.5,31,0,NULL);
CREATE TABLE image_classes (
	image_id INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	marks INTEGER NOT NULL, 
	CONSTRAINT pk_image_classes PRIMARY KEY (image_id, class_id), 
	CONSTRAINT fk_image_classes_image_id FOREIGN KEY(image_id) REFERENCES images (id), 
	CONSTRAINT fk_image_classes_class_id FOREIGN KEY(class_id) REFERENCES classes (id)
);
INSERT INTO "image_classes" VALUES(15,1,1);
INSERT INTO "image_classes" VALUES(15,2,1);
INSERT INTO "image_classes" VALUES(14,1,1);
INSERT INTO "image_classes" VALUES(14,2,1);
INSERT INTO "image_classes" VALUES(17,1,1);
INSERT INTO "image_classes" VALUES(1,1,1);
INSERT INTO "image_classes" VALUES(2,1,1);
INSERT INTO "image_classes" VALUES(2,2,1);
INSERT INTO "image_classes" VALUES(3,1,1);
INSERT INTO "image_classes" VALUES(3,2,1);
INSERT INTO "image_classes" VALUES(4,1,1);
INSERT INTO "image_classes" VALUES(4,2,1);
INSERT INTO "image_classes" VALUES(5,1,1);
INSERT INTO "image_classes" VALUES(5,2,1);
INSERT INTO "image_classes" VALUES(6,1,1);
INSERT INTO "image_classes" VALUES(6,2,1);
INSERT INTO "image_classes" VALUES(21,1,1);
INSERT INTO "image_classes" VALUES(9,1,0);
INSERT INTO "image_classes" VALUES(13,1,2);
INSERT INTO "image_classes" VALUES(13,2,2);
INSERT INTO "image_classes" VALUES(13,3,0);
INSERT INTO "image_classes" VALUES(28,1,1);
INSERT INTO "image_classes" VALUES(28,2,1);
INSERT INTO "image_classes" VALUES(26,1,1);
INSERT INTO "image_classes" VALUES(26,2,1);
INSERT INTO "image_classes" VALUES(23,1,1);
INSERT INTO "image_classes" VALUES(23,2,1);
INSERT INTO "image_classes" VALUES(10,1,1);
INSERT INTO "image_classes" VALUES(10,2,1);
INSERT INTO "image_classes" VALUES(8,1,1);
INSERT INTO "image_classes" VALUES(8,2,1);
INSERT INTO "image_classes" VALUES(24,1,1);
INSERT INTO "image_classes" VALUES(20,1,1);
INSERT INTO "image_classes" VALUES(20,2,1);
INSERT INTO "image_classes" VALUES(20,3,0);
INSERT INTO "image_classes" VALUES(18,1,1);
INSERT INTO "image_classes" VALUES(11,1,2);
INSERT INTO "image_classes" VALUES(11,2,2);
INSERT INTO "image_classes" VALUES(11,3,0);
CREATE TABLE image_counts (
	state VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	is_test BOOLEAN NOT NULL, 
	classes_covered INTEGER NOT NULL, 
	author VARCHAR NOT NULL, 
	images INTEGER NOT NULL, 
	CONSTRAINT pk_image_counts PRIMARY KEY (state, kind, is_validation, is_test, classes_covered, author)
);
INSERT INTO "image_counts" VALUES('untouched','',0,0,0,'',5);
INSERT INTO "image_counts" VALUES('untouched','',1,0,0,'',0);
INSERT INTO "image_counts" VALUES('untouched','',1,1,0,'',0);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,5,'lead',6);
INSERT INTO "image_counts" VALUES('finished','points',0,0,5,'annotator',3);
INSERT INTO "image_counts" VALUES('finished','reviewed',0,0,5,'lead',5);
INSERT INTO "image_counts" VALUES('finished','counts',0,0,4,'import',1);
INSERT INTO "image_counts" VALUES('finished','tags',0,0,5,'annotator',2);
INSERT INTO "image_counts" VALUES('finished','classless boxes',0,0,5,'annotator',1);
INSERT INTO "image_counts" VALUES('finished','empty',0,0,5,'annotator',1);
INSERT INTO "image_counts" VALUES('finished','boxes',1,0,5,'lead',1);
INSERT INTO "image_counts" VALUES('finished','boxes',1,1,5,'lead',1);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,5,'annotator',1);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,5,'former',0);
INSERT INTO "image_counts" VALUES('finished','boxes',0,0,5,'',0);
INSERT INTO "image_counts" VALUES('unfinished','',0,0,0,'',1);
CREATE TABLE images (
	id INTEGER NOT NULL, 
	path VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	state VARCHAR NOT NULL, 
	width INTEGER NOT NULL, 
	height INTEGER NOT NULL, 
	skips INTEGER NOT NULL, 
	change INTEGER NOT NULL, 
	classes_covered INTEGER NOT NULL, 
	lottery DOUBLE NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	revision_id INTEGER, 
	kind VARCHAR, author VARCHAR, holder VARCHAR, ask VARCHAR, note VARCHAR, returned_to VARCHAR, priority DOUBLE DEFAULT '0' NOT NULL, held_until DOUBLE DEFAULT '0' NOT NULL, is_gold BOOLEAN DEFAULT '0' NOT NULL, inspected_change INTEGER DEFAULT '0' NOT NULL, inspected_steps INTEGER DEFAULT '0' NOT NULL, vouched_revision INTEGER, is_test BOOLEAN DEFAULT '0' NOT NULL, answer_steps INTEGER, fault VARCHAR, 
	CONSTRAINT pk_images PRIMARY KEY (id), 
	CONSTRAINT uq_images_path UNIQUE (path)
);
INSERT INTO "images" VALUES(1,'images/audit-open.jpg','audit-open.jpg','1f46db677d4bf3612297870a7d828b29','finished',100,80,0,17,5,0.1221749427470904,0,11,'points','annotator',NULL,NULL,'This image audits the model. Fix every wrong box and add every missed one.','lead',0.0,0.0,0,0,0,NULL,0,30,NULL);
INSERT INTO "images" VALUES(2,'images/audited-0.jpg','audited-0.jpg','4163b09a6c8e71e01e7c4fcf8b10849d','finished',100,80,0,18,5,0.25542739648931701,0,12,'reviewed','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(3,'images/audited-1.jpg','audited-1.jpg','fd052e17f0e134164370239109470cba','finished',100,80,0,19,5,0.98836029133315506,0,13,'reviewed','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(4,'images/audited-2.jpg','audited-2.jpg','456c6407b7f1374a38f200b4057f16d1','finished',100,80,0,20,5,0.27118516148033578,0,14,'reviewed','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(5,'images/audited-3.jpg','audited-3.jpg','86ee2a2b6170fbcbdb525f3cb7008073','finished',100,80,0,21,5,0.52707160529229213,0,15,'reviewed','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(6,'images/audited-4.jpg','audited-4.jpg','f3524f24156174dd318f101cc6425862','finished',100,80,0,22,5,0.95047468787140943,0,16,'reviewed','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(7,'images/classless.jpg','classless.jpg','6071be7fd5e18dd251e8c2f6e4beedd2','finished',100,80,0,27,5,0.3767355978105833,0,21,'classless boxes','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(8,'images/confirmed.jpg','confirmed.jpg','34dd0ddd941ba1a17eaa5930b84b85c7','finished',100,80,0,33,5,0.20649801883346797,0,27,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,33,40,27,0,NULL,NULL);
INSERT INTO "images" VALUES(9,'images/counts.jpg','counts.jpg','7bf5fa774890dedf476a13c68783b747','finished',100,80,0,25,4,0.48422208225434815,0,19,'counts','import',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(10,'images/disputed.jpg','disputed.jpg','1c7bfeb53b2c909e6f6ad625bd997743','finished',100,80,0,32,5,0.11126701283062346,0,26,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,32,40,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(11,'images/draft.jpg','draft.jpg','173ca10d7d8e8860c7c5e0bdc7d37832','unfinished',100,80,0,39,0,0.090768876832548529,0,NULL,NULL,NULL,'annotator',NULL,NULL,NULL,0.0,1799318635.4627113,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(12,'images/empty.jpg','empty.jpg','1a97b3971b629041523a84326692c902','finished',100,80,0,28,5,0.10387728156218401,0,22,'empty','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(13,'images/full.jpg','full.jpg','41d2be69f5233f727066567b7b0e68d1','finished',100,80,0,26,5,0.25712194525580046,0,20,'tags','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(14,'images/gold-draft.jpg','gold-draft.jpg','00499f88839a3a2c1b7aadce98b3407b','finished',100,80,0,6,5,0.0011234005247402479,0,2,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,1,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(15,'images/gold.jpg','gold.jpg','a08d50fbfc894542f16e11f6040e24a4','finished',100,80,0,5,5,0.62715631629956548,0,1,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,1,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(16,'images/leased.jpg','leased.jpg','42d84edc6478c4038bbc37b013e16c05','untouched',100,80,0,11,0,0.26111309891390988,0,NULL,NULL,NULL,'annotator','counts',NULL,NULL,2.0,4000000000.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(17,'images/merged.jpg','merged.jpg','fc34611317305104484c07defc07cf1e','finished',100,80,0,10,5,0.98517424312666435,0,5,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(18,'images/outbox-correction.jpg','outbox-correction.jpg','7d8f59a03e729acf26841360104af78f','finished',100,80,0,36,5,0.49046859895901918,0,30,'boxes','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(19,'images/outbox-draft.jpg','outbox-draft.jpg','4ecb06dcb96bec7aafa0962579e2b09c','untouched',100,80,0,11,0,0.30778544319893442,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(20,'images/pseudo-labelled.jpg','pseudo-labelled.jpg','2c3b61cf529bc54049ba00b45154b04c','finished',100,80,0,35,5,0.17278109847630319,0,29,'tags','annotator',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,40,NULL);
INSERT INTO "images" VALUES(21,'images/rejected.jpg','rejected.jpg','172322f2ef12d094ca0dfd6e9e4b9300','finished',100,80,0,24,5,0.09037989073755881,0,18,'points','annotator',NULL,NULL,'The model''s box for a click was rejected. Replace each click that is left with a drawn box.',NULL,0.0,0.0,0,0,0,NULL,0,29,NULL);
INSERT INTO "images" VALUES(22,'images/reverted.jpg','reverted.jpg','ee5bc7ad267c086515daab181b7826a0','untouched',100,80,0,38,0,0.93108795144370049,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(23,'images/sam-masks.jpg','sam-masks.jpg','d84e96969d9d7e9d463637ad7f35e147','finished',100,80,0,31,5,0.8449491613115363,0,25,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,NULL,NULL);
INSERT INTO "images" VALUES(24,'images/sent-back.jpg','sent-back.jpg','339c14d3bf56c2fd6d0179b9b6d026f2','finished',100,80,0,34,5,0.20160036248793034,0,28,'points','annotator',NULL,NULL,'Click the dog too.','annotator',0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(25,'images/skipped.jpg','skipped.jpg','a04c3ae5da29d086bc2504bedfad4766','untouched',100,80,1,11,0,0.62616317855477988,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,NULL);
INSERT INTO "images" VALUES(26,'images/test.jpg','test.jpg','0376693ecefb6d4abd800efe30363bdc','finished',100,80,0,30,5,0.013525560220823962,1,24,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,1,NULL,NULL);
INSERT INTO "images" VALUES(27,'images/unreadable.jpg','unreadable.jpg','2108cf775bea7f9491102feb9b37e51e','untouched',100,80,0,11,0,0.12904068626441045,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,0.0,0,0,0,NULL,0,-1,'unreadable.jpg: the file is missing');
INSERT INTO "images" VALUES(28,'images/validation.jpg','validation.jpg','3c05605927209706e40013dedac1cc02','finished',100,80,0,29,5,0.2344570367487222,1,23,'boxes','lead',NULL,NULL,NULL,NULL,0.0,0.0,0,29,40,NULL,0,NULL,NULL);
CREATE TABLE objections (
	image_id INTEGER NOT NULL, 
	place INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	score DOUBLE NOT NULL, 
	disagreement TEXT NOT NULL, 
	CONSTRAINT pk_objections PRIMARY KEY (image_id, place), 
	CONSTRAINT fk_objections_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "objections" VALUES(10,0,2,0.9,'{"fault":"unmarked","score":0.9,"mark":null,"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(10,1,1,0.8,'{"fault":"class","score":0.8,"mark":{"at":[10.0,10.0,40.0,40.0],"class_id":1},"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(10,2,2,0.7,'{"fault":"extent","score":0.7,"mark":{"at":[50.0,20.0,70.0,60.0],"class_id":2},"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(10,3,1,0.55,'{"fault":"unseen","score":0.55,"mark":{"at":[10.0,10.0,40.0,40.0],"class_id":1},"detection":null}');
INSERT INTO "objections" VALUES(8,0,2,0.9,'{"fault":"unmarked","score":0.9,"mark":null,"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(8,1,1,0.8,'{"fault":"class","score":0.8,"mark":{"at":[10.0,10.0,40.0,40.0],"class_id":1},"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(8,2,2,0.7,'{"fault":"extent","score":0.7,"mark":{"at":[50.0,20.0,70.0,60.0],"class_id":2},"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
INSERT INTO "objections" VALUES(8,3,1,0.55,'{"fault":"unseen","score":0.55,"mark":{"at":[10.0,10.0,40.0,40.0],"class_id":1},"detection":null}');
INSERT INTO "objections" VALUES(28,0,2,0.9,'{"fault":"unmarked","score":0.9,"mark":null,"detection":{"corners":[12.0,12.0,44.0,44.0],"class_id":2,"score":0.75}}');
CREATE TABLE outlines (
	image_id INTEGER NOT NULL, 
	revision_id INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	marks TEXT NOT NULL, 
	CONSTRAINT pk_outlines PRIMARY KEY (image_id), 
	CONSTRAINT fk_outlines_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "outlines" VALUES(23,25,0,'{"marks":[{"at":[10.0,10.0,40.0,40.0],"mask":{"rings":[[10.0,10.0,40.0,10.0,25.0,40.0],[30.0,30.0,40.0,30.0,40.0,40.5]],"clicks":[[20.0,15.0,true],[12.0,38.0,false]]}},{"at":[50.0,20.0,70.0,60.0],"mask":{"runs":[4020,30,50,30,3870]}}]}');
CREATE TABLE proposals (
	image_id INTEGER NOT NULL, 
	place INTEGER NOT NULL, 
	class_id INTEGER NOT NULL, 
	score DOUBLE NOT NULL, 
	CONSTRAINT pk_proposals PRIMARY KEY (image_id, place), 
	CONSTRAINT fk_proposals_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "proposals" VALUES(1,0,1,0.8);
INSERT INTO "proposals" VALUES(20,1,2,0.9);
INSERT INTO "proposals" VALUES(20,2,1,0.7);
INSERT INTO "proposals" VALUES(20,3,3,0.6);
INSERT INTO "proposals" VALUES(20,4,2,0.55);
CREATE TABLE pseudo_labels (
	image_id INTEGER NOT NULL, 
	change INTEGER NOT NULL, 
	steps INTEGER NOT NULL, 
	label TEXT NOT NULL, 
	CONSTRAINT pk_pseudo_labels PRIMARY KEY (image_id), 
	CONSTRAINT fk_pseudo_labels_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "pseudo_labels" VALUES(1,17,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(2,12,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(3,13,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(4,14,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(5,15,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(6,16,30,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "pseudo_labels" VALUES(20,35,40,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":1.0,"source":"box"},{"corners":[50.0,20.0,70.0,60.0],"class_id":2,"score":0.9,"source":"point"},{"corners":[5.0,50.0,25.0,70.0],"class_id":1,"score":0.7,"source":"count"},{"corners":[0.0,0.0,100.0,9.0],"class_id":3,"score":0.6,"source":"tag"},{"corners":[75.0,50.0,95.0,70.0],"class_id":2,"score":0.55}],"dropped":[{"corners":[1.0,1.0,9.0,9.0],"class_id":1,"score":0.41,"dropped":"overlaps a kept box"},{"corners":[2.0,2.0,9.0,9.0],"class_id":1,"score":0.42,"dropped":"class is not in this image"},{"corners":[3.0,3.0,9.0,9.0],"class_id":1,"score":0.43,"dropped":"every marked or counted object already has a box"},{"corners":[4.0,4.0,9.0,9.0],"class_id":2,"score":0.44,"dropped":"score is below the threshold"},{"corners":[5.0,5.0,9.0,9.0],"class_id":2,"score":0.45,"dropped":"nobody has checked this image for the class"},{"corners":[6.0,6.0,9.0,9.0],"class_id":2,"score":0.46,"dropped":"a person rejected it"}],"satisfied":false}');
INSERT INTO "pseudo_labels" VALUES(21,24,29,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point","dropped":"a person rejected it"}],"satisfied":false}');
CREATE TABLE revisions (
	id INTEGER NOT NULL, 
	image_id INTEGER NOT NULL, 
	token VARCHAR, 
	author VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	created DOUBLE NOT NULL, 
	active_seconds DOUBLE, 
	boxes INTEGER NOT NULL, 
	first_clicks INTEGER NOT NULL, 
	further_clicks INTEGER NOT NULL, 
	tag_answers INTEGER NOT NULL, 
	covered TEXT NOT NULL, 
	evidence TEXT NOT NULL, purpose VARCHAR DEFAULT 'labelling' NOT NULL, batch VARCHAR, withdrawal VARCHAR, replaced_pseudo TEXT, 
	CONSTRAINT pk_revisions PRIMARY KEY (id), 
	CONSTRAINT fk_revisions_image_id FOREIGN KEY(image_id) REFERENCES images (id), 
	CONSTRAINT uq_revisions_token UNIQUE (token)
);
INSERT INTO "revisions" VALUES(1,15,'bc907dfea401476fbb16af27fcf8277a','lead','boxes',1799318033.1886094,9.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(2,14,'4887c2a9d31c4114855962b837fafdbc','lead','boxes',1799318033.2594087,9.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(3,17,'7020fb85544243c2a216796a693fd943','lead','boxes',1799318033.3455577,5.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":4},{"at":[50.0,20.0,70.0,60.0],"class_id":5}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(4,17,NULL,'lead','boxes',1799318033.4283466,NULL,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":5}]}','upkeep',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(5,17,NULL,'lead','boxes',1799318033.5835099,NULL,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1}]}','upkeep',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(6,2,'038717a7bee2423d87f9f6c5275fdd08','annotator','points',1799318033.6800137,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(7,3,'0a14c23ce3ac46249c50b9fd2f2a0960','annotator','points',1799318033.7756248,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(8,4,'efca2de54b0842feb6e2a5a124cd52e0','annotator','points',1799318033.8483441,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(9,5,'52246da365bd4a9a909fbbcd66dbd25f','annotator','points',1799318033.9015245,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(10,6,'60cc5fa95f6a458c8217f9438c131986','annotator','points',1799318034.0101962,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(11,1,'c535cdcb10824cb59de24776dee2a887','annotator','points',1799318034.0766094,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(12,2,'5cb66fa77c264c09b538f0634790809f','lead','reviewed',1799318034.2185934,4.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1,"origin":"accepted"},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(13,3,'9a4b1ca914d04b13a1361775f4544867','lead','reviewed',1799318034.2873023,4.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1,"origin":"accepted"},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(14,4,'84af43364498455b870fcec1a9687b55','lead','reviewed',1799318034.3290811,4.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1,"origin":"accepted"},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(15,5,'486b942165b644e9aa55c49a786f650f','lead','reviewed',1799318034.3716714,4.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1,"origin":"accepted"},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(16,6,'3112c360b78949a6af74b28d03949e43','lead','reviewed',1799318034.4151514,4.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1,"origin":"accepted"},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(17,21,'780706ccc34e4b65b92dec28a3f1c6d6','annotator','points',1799318034.4516819,2.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(18,21,NULL,'lead','points',1799318034.5234304,1.5,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}],"rejections":[{"class_id":1,"corners":[10.0,10.0,40.0,40.0]}]}','review','review-batch',NULL,'{"kept":[{"corners":[10.0,10.0,40.0,40.0],"class_id":1,"score":0.8,"source":"point"}]}');
INSERT INTO "revisions" VALUES(19,9,NULL,'import','counts',1799318034.559828,NULL,1,2,3,4,'[[1, 1], [3, 5]]','{"tags":[{"class_id":1,"count":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(20,13,'29db0cabe82e4d5396326efc0f2155aa','annotator','tags',1799318034.5960138,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,41.0],"class_id":1,"mask":{"rings":[[10.0,10.0,40.0,10.0,25.0,40.0],[30.0,30.0,40.0,30.0,40.0,40.5]],"clicks":[[20.0,15.0,true],[12.0,38.0,false]]}},{"at":[50.0,20.0,52.0,50.0],"class_id":2,"origin":"extreme","mask":{"runs":[4020,30,50,30,3870]}},{"at":[5.0,50.0,25.0,70.0],"class_id":1,"origin":"accepted"},{"at":[30.0,50.0,45.0,70.25],"class_id":2,"origin":"corrected"},{"at":[55.0,65.0]}],"tags":[{"class_id":1,"count":4},{"class_id":3}],"crowds":[{"class_id":2,"corners":[60.0,5.0,90.0,30.0],"mask":{"rings":[[60.0,5.0,90.0,5.0,75.0,30.0]]}}],"rejections":[{"class_id":1,"corners":[1.0,2.0,9.0,8.0]}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(21,7,'8cec0b6dd53f4226afb59f1dfa55591a','annotator','classless boxes',1799318034.6635182,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0]}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(22,12,'a3bd57b43cdb46d790e2105652983173','annotator','empty',1799318034.7028616,3.0,0,0,0,0,'[[1, 5]]','{}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(23,28,'a0c9b3781f834ea79e07e3ab1d27991d','lead','boxes',1799318034.7624626,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(24,26,'746697584ecc4964981b96585acff6af','lead','boxes',1799318034.7945037,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(25,23,'c2b45c98254140b7aecaaf544bcd2677','lead','boxes',1799318034.8292782,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(26,10,'758944b4b2b0400599a9c90e7f50a28e','lead','boxes',1799318034.8539624,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(27,8,'8a408166adf7450ab56155688b7f7733','lead','boxes',1799318034.8979476,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(28,24,'86a1c322217641dc811cea68bacc96b8','annotator','points',1799318034.9353108,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[20.0,20.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(29,20,'ec9528e1e5d946dda5bf6e5fde380737','annotator','tags',1799318034.9881847,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[60.0,40.0],"class_id":2}],"tags":[{"class_id":1,"count":3},{"class_id":3}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(30,18,'135678fa6b494824a54157eecd3bd61d','annotator','boxes',1799318035.0708861,3.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1}]}','labelling',NULL,NULL,NULL);
INSERT INTO "revisions" VALUES(31,22,'a8a8be7d4dd44599939f6ec46a7db926','former','boxes',1799318035.1055691,6.0,0,0,0,0,'[[1, 5]]','{"marks":[{"at":[10.0,10.0,40.0,40.0],"class_id":1},{"at":[50.0,20.0,70.0,60.0],"class_id":2}]}','labelling',NULL,'f30d573f192641f2be73458e8c780df8',NULL);
CREATE TABLE settings (
	"key" VARCHAR NOT NULL, 
	value JSON NOT NULL, 
	CONSTRAINT pk_settings PRIMARY KEY ("key")
);
INSERT INTO "settings" VALUES('Identity','{"uid": "5eed0000000000000000000000000001", "is_sample": true}');
INSERT INTO "settings" VALUES('Costs','{"box_seconds": 8.0, "first_click_seconds": 3.0, "further_click_seconds": 1.5, "tag_seconds": 2.0, "check_seconds": 2.5, "hourly_wage": 21.0, "currency": "\u20ac"}');
INSERT INTO "settings" VALUES('Training','{"is_paused": true}');
INSERT INTO "settings" VALUES('Model','{"recipe": "co-detr+gaussian", "makes_masks": true}');
INSERT INTO "settings" VALUES('Instructions','{"text": "Box every animal.\nIgnore toys."}');
INSERT INTO "settings" VALUES('Policy','{"budget_hours": 2.5, "mixture": {"boxes": 1.0, "points": 2.0, "counts": 3.0, "tags": 4.0, "check": 5.0}, "images_before": {"boxes": 6}}');
INSERT INTO "settings" VALUES('Study','{"label_revision": 12, "labelled": {"boxes": 9, "points": 25}, "validation_images": 8, "steps": 600, "boxes_alone": [{"images": {"boxes": 4}, "seconds": 60.0, "ap": [20.0, 22.0], "resampled": [19.0, 21.0, 24.0]}, {"images": {"boxes": 8}, "seconds": 120.0, "ap": [30.0, 31.0], "resampled": [28.0, 31.0, 32.0]}], "everything": {"images": {"boxes": 8, "points": 20}, "seconds": 200.0, "ap": [36.0, 38.0], "resampled": [35.0, 36.0, 40.0]}, "without": {"points": {"images": {"boxes": 8}, "seconds": 120.0, "ap": [30.0, 31.0], "resampled": [28.0, 31.0, 32.0]}}}');
INSERT INTO "settings" VALUES('Worths','{"by_ask": {"points": 0.45, "tags": 0.05}}');
INSERT INTO "settings" VALUES('Inheritance','{"class_names": {"1": "dog", "3": "fox"}}');
INSERT INTO "settings" VALUES('Notice','{"text": "An import was finished.", "until": 4000000000.0}');
INSERT INTO "settings" VALUES('Validation','{"wanted_images": 1}');
INSERT INTO "settings" VALUES('WorkerState','{"phase": "resting", "message": "A message.", "warning": "A warning.", "device": "A device.", "kernel": "A kernel.", "clicks": "A calibration.", "study": "A study.", "steps": 40, "published": 1700000000.0, "heartbeat": 1700000001.0}');
CREATE TABLE signatures (
	image_id INTEGER NOT NULL, 
	vector BLOB NOT NULL, 
	CONSTRAINT pk_signatures PRIMARY KEY (image_id), 
	CONSTRAINT fk_signatures_image_id FOREIGN KEY(image_id) REFERENCES images (id)
);
INSERT INTO "signatures" VALUES(16,X'003C0040');
CREATE TABLE time_spent (
	author VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	purpose VARCHAR NOT NULL, 
	is_timed BOOLEAN NOT NULL, 
	is_validation BOOLEAN NOT NULL, 
	labels INTEGER NOT NULL, 
	images INTEGER NOT NULL, 
	active_seconds DOUBLE NOT NULL, 
	boxes DOUBLE NOT NULL, 
	first_clicks DOUBLE NOT NULL, 
	further_clicks DOUBLE NOT NULL, 
	tag_answers DOUBLE NOT NULL, 
	CONSTRAINT pk_time_spent PRIMARY KEY (author, kind, purpose, is_timed, is_validation)
);
INSERT INTO "time_spent" VALUES('lead','boxes','labelling',1,0,6,6,32.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','boxes','upkeep',0,0,2,1,0.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','points','labelling',1,0,8,8,17.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','reviewed','labelling',1,0,5,5,20.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','points','review',1,0,1,1,1.5,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('import','counts','labelling',0,0,1,1,0.0,1.0,2.0,3.0,4.0);
INSERT INTO "time_spent" VALUES('annotator','tags','labelling',1,0,2,2,6.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','classless boxes','labelling',1,0,1,1,3.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','empty','labelling',1,0,1,1,3.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('lead','boxes','labelling',1,1,2,2,6.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('annotator','boxes','labelling',1,0,1,1,3.0,0.0,0.0,0.0,0.0);
INSERT INTO "time_spent" VALUES('former','boxes','labelling',1,0,1,1,6.0,0.0,0.0,0.0,0.0);
CREATE INDEX ix_images_name ON images (name);
CREATE INDEX ix_images_change ON images (change);
CREATE INDEX ix_revisions_image_id ON revisions (image_id);
CREATE INDEX ix_image_classes_class_id ON image_classes (class_id);
CREATE INDEX ix_images_author ON images (author);
CREATE INDEX ix_images_is_gold ON images (is_gold);
CREATE INDEX ix_revisions_author ON revisions (author);
CREATE INDEX ix_objections_score ON objections (score);
CREATE INDEX ix_audited_images_image_id ON audited_images (image_id);
CREATE INDEX ix_images_digest ON images (digest);
CREATE INDEX ix_images_holder ON images (holder) WHERE holder IS NOT NULL;
CREATE INDEX ix_images_note ON images (note) WHERE note IS NOT NULL;
CREATE INDEX ix_revisions_batch ON revisions (batch) WHERE batch IS NOT NULL;
CREATE INDEX ix_revisions_withdrawal ON revisions (withdrawal) WHERE withdrawal IS NOT NULL;
CREATE INDEX ix_images_fault ON images (fault) WHERE fault IS NOT NULL;
CREATE INDEX ix_revisions_active_seconds ON revisions (id) WHERE active_seconds IS NOT NULL;
CREATE INDEX ix_images_queue ON images (state, is_validation, skips, priority, lottery, classes_covered, kind);
CREATE INDEX ix_images_answers ON images (answer_steps, state, change);
CREATE INDEX ix_proposals_grid ON proposals (class_id, score, image_id, place);
CREATE TRIGGER count_new_image AFTER INSERT ON images FOR EACH ROW WHEN (true) BEGIN INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''), 1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images; END;
CREATE TRIGGER recount_image AFTER UPDATE OF state, kind, is_validation, is_test, classes_covered, author ON images FOR EACH ROW WHEN ((old.state, coalesce(old.kind, ''), old.is_validation, old.is_test, old.classes_covered, coalesce(old.author, '')) <> (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''))) BEGIN INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (old.state, coalesce(old.kind, ''), old.is_validation, old.is_test, old.classes_covered, coalesce(old.author, ''), -1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images;INSERT INTO image_counts (state, kind, is_validation, is_test, classes_covered, author, images) VALUES (new.state, coalesce(new.kind, ''), new.is_validation, new.is_test, new.classes_covered, coalesce(new.author, ''), 1) ON CONFLICT (state, kind, is_validation, is_test, classes_covered, author) DO UPDATE SET images = image_counts.images + excluded.images; END;
CREATE TRIGGER count_revision AFTER INSERT ON revisions FOR EACH ROW WHEN (true) BEGIN INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT new.author, new.kind, new.purpose, new.active_seconds IS NOT NULL, is_validation, 1, CAST(NOT EXISTS (SELECT 1 FROM revisions r WHERE r.image_id = new.image_id AND r.id < new.id AND (r.author || '', r.kind, r.purpose) = (new.author, new.kind, new.purpose) AND (r.active_seconds IS NULL) = (new.active_seconds IS NULL)) AS INTEGER), coalesce(new.active_seconds, 0), new.boxes, new.first_clicks, new.further_clicks, new.tag_answers FROM images WHERE id = new.image_id ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers; END;
CREATE TRIGGER recount_revisions AFTER UPDATE OF is_validation ON images FOR EACH ROW WHEN (old.is_validation <> new.is_validation) BEGIN INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, old.is_validation, -1 * count(*), -1 * count(DISTINCT image_id), -1 * coalesce(sum(active_seconds), 0), -1 * sum(boxes), -1 * sum(first_clicks), -1 * sum(further_clicks), -1 * sum(tag_answers) FROM revisions r WHERE image_id = new.id GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers;INSERT INTO time_spent (author, kind, purpose, is_timed, is_validation, labels, images, active_seconds, boxes, first_clicks, further_clicks, tag_answers) SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, new.is_validation, 1 * count(*), 1 * count(DISTINCT image_id), 1 * coalesce(sum(active_seconds), 0), 1 * sum(boxes), 1 * sum(first_clicks), 1 * sum(further_clicks), 1 * sum(tag_answers) FROM revisions r WHERE image_id = new.id GROUP BY 1, 2, 3, 4, 5 ON CONFLICT (author, kind, purpose, is_timed, is_validation) DO UPDATE SET labels = time_spent.labels + excluded.labels, images = time_spent.images + excluded.images, active_seconds = time_spent.active_seconds + excluded.active_seconds, boxes = time_spent.boxes + excluded.boxes, first_clicks = time_spent.first_clicks + excluded.first_clicks, further_clicks = time_spent.further_clicks + excluded.further_clicks, tag_answers = time_spent.tag_answers + excluded.tag_answers; END;
COMMIT;
